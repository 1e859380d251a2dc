build:
  base-paths: [., interfaces]
test:
  base-paths: [., interfaces]
list:
  base-paths: [., interfaces]
