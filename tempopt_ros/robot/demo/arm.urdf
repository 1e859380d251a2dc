<?xml version="1.0"?>
<!-- A seven-joint arm of 0.85 m reach. It is no real product: each link is a uniform solid of a plausible mass. -->
<robot name="demo_arm">
  <material name="shell"><color rgba="0.92 0.93 0.95 1"/></material>
  <material name="graphite"><color rgba="0.2 0.22 0.26 1"/></material>
  <material name="teal"><color rgba="0 0.62 0.66 1"/></material>

  <link name="base_link">
    <inertial>
      <origin xyz="0 0 0.0684"/>
      <mass value="4.0"/>
      <inertia ixx="0.0141" iyy="0.0141" izz="0.0116" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><origin xyz="0 0 0.01"/><geometry><cylinder radius="0.095" length="0.02"/></geometry><material name="graphite"/></visual>
    <visual><origin xyz="0 0 0.085"/><geometry><cylinder radius="0.07" length="0.13"/></geometry><material name="shell"/></visual>
    <collision><origin xyz="0 0 0.01"/><geometry><cylinder radius="0.095" length="0.02"/></geometry></collision>
    <collision><origin xyz="0 0 0.085"/><geometry><cylinder radius="0.07" length="0.13"/></geometry></collision>
  </link>

  <joint name="joint1" type="revolute">
    <parent link="base_link"/>
    <child link="link1"/>
    <origin xyz="0 0 0.15"/>
    <axis xyz="0 0 1"/>
    <limit lower="-2.96" upper="2.96" velocity="2.2" effort="90"/>
  </joint>
  <link name="link1">
    <inertial>
      <origin xyz="0 0 0.1284"/>
      <mass value="3.5"/>
      <inertia ixx="0.018" iyy="0.0166" izz="0.00872" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><origin xyz="0 0 0.075"/><geometry><cylinder radius="0.06" length="0.15"/></geometry><material name="shell"/></visual>
    <visual><origin xyz="0 0 0.006"/><geometry><cylinder radius="0.061" length="0.012"/></geometry><material name="teal"/></visual>
    <visual><origin xyz="0 0 0.17" rpy="1.570796 0 0"/><geometry><cylinder radius="0.068" length="0.15"/></geometry><material name="graphite"/></visual>
    <visual><origin xyz="0 0 0.17" rpy="1.570796 0 0"/><geometry><cylinder radius="0.048" length="0.152"/></geometry><material name="teal"/></visual>
    <collision><origin xyz="0 0 0.075"/><geometry><cylinder radius="0.06" length="0.15"/></geometry></collision>
    <collision><origin xyz="0 0 0.17" rpy="1.570796 0 0"/><geometry><cylinder radius="0.068" length="0.15"/></geometry></collision>
  </link>

  <joint name="joint2" type="revolute">
    <parent link="link1"/>
    <child link="link2"/>
    <origin xyz="0 0 0.17"/>
    <axis xyz="0 1 0"/>
    <limit lower="-2.0" upper="2.0" velocity="2.2" effort="90"/>
  </joint>
  <link name="link2">
    <inertial>
      <origin xyz="0 0 0.1"/>
      <mass value="2.2"/>
      <inertia ixx="0.00508" iyy="0.00508" izz="0.00297" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><origin xyz="0 0 0.1"/><geometry><cylinder radius="0.052" length="0.14"/></geometry><material name="shell"/></visual>
    <collision><origin xyz="0 0 0.1"/><geometry><cylinder radius="0.052" length="0.14"/></geometry></collision>
  </link>

  <joint name="joint3" type="revolute">
    <parent link="link2"/>
    <child link="link3"/>
    <origin xyz="0 0 0.17"/>
    <axis xyz="0 0 1"/>
    <limit lower="-2.96" upper="2.96" velocity="2.4" effort="60"/>
  </joint>
  <link name="link3">
    <inertial>
      <origin xyz="0 0 0.1326"/>
      <mass value="2.6"/>
      <inertia ixx="0.0126" iyy="0.0119" izz="0.00421" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><origin xyz="0 0 0.08"/><geometry><cylinder radius="0.047" length="0.16"/></geometry><material name="shell"/></visual>
    <visual><origin xyz="0 0 0.006"/><geometry><cylinder radius="0.048" length="0.012"/></geometry><material name="teal"/></visual>
    <visual><origin xyz="0 0 0.18" rpy="1.570796 0 0"/><geometry><cylinder radius="0.056" length="0.125"/></geometry><material name="graphite"/></visual>
    <visual><origin xyz="0 0 0.18" rpy="1.570796 0 0"/><geometry><cylinder radius="0.039" length="0.127"/></geometry><material name="teal"/></visual>
    <collision><origin xyz="0 0 0.08"/><geometry><cylinder radius="0.047" length="0.16"/></geometry></collision>
    <collision><origin xyz="0 0 0.18" rpy="1.570796 0 0"/><geometry><cylinder radius="0.056" length="0.125"/></geometry></collision>
  </link>

  <joint name="joint4" type="revolute">
    <parent link="link3"/>
    <child link="link4"/>
    <origin xyz="0 0 0.18"/>
    <axis xyz="0 1 0"/>
    <limit lower="-2.3" upper="2.3" velocity="2.4" effort="60"/>
  </joint>
  <link name="link4">
    <inertial>
      <origin xyz="0 0 0.0925"/>
      <mass value="1.4"/>
      <inertia ixx="0.00274" iyy="0.00274" izz="0.00123" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><origin xyz="0 0 0.0925"/><geometry><cylinder radius="0.042" length="0.135"/></geometry><material name="shell"/></visual>
    <collision><origin xyz="0 0 0.0925"/><geometry><cylinder radius="0.042" length="0.135"/></geometry></collision>
  </link>

  <joint name="joint5" type="revolute">
    <parent link="link4"/>
    <child link="link5"/>
    <origin xyz="0 0 0.16"/>
    <axis xyz="0 0 1"/>
    <limit lower="-2.96" upper="2.96" velocity="3.0" effort="20"/>
  </joint>
  <link name="link5">
    <inertial>
      <origin xyz="0 0 0.1169"/>
      <mass value="1.5"/>
      <inertia ixx="0.00541" iyy="0.00514" izz="0.00148" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><origin xyz="0 0 0.0725"/><geometry><cylinder radius="0.036" length="0.145"/></geometry><material name="shell"/></visual>
    <visual><origin xyz="0 0 0.006"/><geometry><cylinder radius="0.037" length="0.012"/></geometry><material name="teal"/></visual>
    <visual><origin xyz="0 0 0.16" rpy="1.570796 0 0"/><geometry><cylinder radius="0.044" length="0.1"/></geometry><material name="graphite"/></visual>
    <visual><origin xyz="0 0 0.16" rpy="1.570796 0 0"/><geometry><cylinder radius="0.031" length="0.102"/></geometry><material name="teal"/></visual>
    <collision><origin xyz="0 0 0.0725"/><geometry><cylinder radius="0.036" length="0.145"/></geometry></collision>
    <collision><origin xyz="0 0 0.16" rpy="1.570796 0 0"/><geometry><cylinder radius="0.044" length="0.1"/></geometry></collision>
  </link>

  <joint name="joint6" type="revolute">
    <parent link="link5"/>
    <child link="link6"/>
    <origin xyz="0 0 0.16"/>
    <axis xyz="0 1 0"/>
    <limit lower="-2.0" upper="2.0" velocity="3.0" effort="20"/>
  </joint>
  <link name="link6">
    <inertial>
      <origin xyz="0 0 0.0475"/>
      <mass value="0.6"/>
      <inertia ixx="0.000325" iyy="0.000325" izz="0.000347" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><origin xyz="0 0 0.0475"/><geometry><cylinder radius="0.034" length="0.055"/></geometry><material name="shell"/></visual>
    <collision><origin xyz="0 0 0.0475"/><geometry><cylinder radius="0.034" length="0.055"/></geometry></collision>
  </link>

  <joint name="joint7" type="revolute">
    <parent link="link6"/>
    <child link="link7"/>
    <origin xyz="0 0 0.075"/>
    <axis xyz="0 0 1"/>
    <limit lower="-3.05" upper="3.05" velocity="3.2" effort="12"/>
  </joint>
  <link name="link7">
    <inertial>
      <origin xyz="0 0 0.0125"/>
      <mass value="0.3"/>
      <inertia ixx="0.000102" iyy="0.000102" izz="0.000173" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><origin xyz="0 0 0.0125"/><geometry><cylinder radius="0.034" length="0.025"/></geometry><material name="graphite"/></visual>
    <visual><origin xyz="0 0 0.006"/><geometry><cylinder radius="0.035" length="0.012"/></geometry><material name="teal"/></visual>
    <collision><origin xyz="0 0 0.0125"/><geometry><cylinder radius="0.034" length="0.025"/></geometry></collision>
  </link>

  <joint name="hand_mount" type="fixed">
    <parent link="link7"/>
    <child link="hand"/>
    <origin xyz="0 0 0.025"/>
  </joint>
  <link name="hand">
    <inertial>
      <origin xyz="0 0 0.0175"/>
      <mass value="0.5"/>
      <inertia ixx="0.000555" iyy="0.000135" izz="0.000589" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><origin xyz="0 0 0.0175"/><geometry><box size="0.045 0.11 0.035"/></geometry><material name="shell"/></visual>
    <collision><origin xyz="0 0 0.0175"/><geometry><box size="0.045 0.11 0.035"/></geometry></collision>
  </link>

  <joint name="left_finger_mount" type="fixed">
    <parent link="hand"/>
    <child link="left_finger"/>
    <origin xyz="0 0.045 0.035"/>
  </joint>
  <link name="left_finger">
    <inertial>
      <origin xyz="0 0 0.0275"/>
      <mass value="0.03"/>
      <inertia ixx="7.81e-06" iyy="8.56e-06" izz="1.25e-06" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><origin xyz="0 0 0.0275"/><geometry><box size="0.02 0.01 0.055"/></geometry><material name="graphite"/></visual>
    <collision><origin xyz="0 0 0.0275"/><geometry><box size="0.02 0.01 0.055"/></geometry></collision>
  </link>

  <joint name="right_finger_mount" type="fixed">
    <parent link="hand"/>
    <child link="right_finger"/>
    <origin xyz="0 -0.045 0.035"/>
  </joint>
  <link name="right_finger">
    <inertial>
      <origin xyz="0 0 0.0275"/>
      <mass value="0.03"/>
      <inertia ixx="7.81e-06" iyy="8.56e-06" izz="1.25e-06" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual><origin xyz="0 0 0.0275"/><geometry><box size="0.02 0.01 0.055"/></geometry><material name="graphite"/></visual>
    <collision><origin xyz="0 0 0.0275"/><geometry><box size="0.02 0.01 0.055"/></geometry></collision>
  </link>

  <joint name="tool_mount" type="fixed">
    <parent link="hand"/>
    <child link="tool"/>
    <origin xyz="0 0 0.08"/>
  </joint>
  <link name="tool"/>
</robot>
