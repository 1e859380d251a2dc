<?xml version="1.0"?>
<!-- Two six-joint arms, side by side. -->
<robot name="two_arms" xmlns:xacro="http://www.ros.org/wiki/xacro">
  <link name="base"/>

  <xacro:macro name="limb" params="side number parent origin axis length">
    <joint name="${side}_${number}" type="revolute">
      <parent link="${parent}"/>
      <child link="${side}_link${number}"/>
      <origin xyz="${origin}"/>
      <axis xyz="${axis}"/>
      <limit lower="-2.9" upper="2.9" velocity="2" effort="100"/>
    </joint>
    <link name="${side}_link${number}">
      <collision>
        <origin xyz="0 0 ${length / 2}"/>
        <geometry><cylinder radius="0.025" length="${0.8 * length}"/></geometry>
      </collision>
    </link>
  </xacro:macro>

  <xacro:macro name="arm" params="side y">
    <xacro:limb side="${side}" number="1" parent="base" origin="0 ${y} 0" axis="0 0 1" length="0.1"/>
    <xacro:limb side="${side}" number="2" parent="${side}_link1" origin="0 0 0.15" axis="0 1 0" length="0.4"/>
    <xacro:limb side="${side}" number="3" parent="${side}_link2" origin="0 0 0.4" axis="0 1 0" length="0.2"/>
    <xacro:limb side="${side}" number="4" parent="${side}_link3" origin="0 0 0.2" axis="0 0 1" length="0.15"/>
    <xacro:limb side="${side}" number="5" parent="${side}_link4" origin="0 0 0.15" axis="0 1 0" length="0.08"/>
    <xacro:limb side="${side}" number="6" parent="${side}_link5" origin="0 0 0.08" axis="0 0 1" length="0.06"/>
    <joint name="${side}_flange" type="fixed">
      <parent link="${side}_link6"/>
      <child link="${side}_tool"/>
      <origin xyz="0 0 0.08"/>
    </joint>
    <link name="${side}_tool"/>
  </xacro:macro>

  <xacro:arm side="left" y="0.3"/>
  <xacro:arm side="right" y="-0.3"/>
</robot>
