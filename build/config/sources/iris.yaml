# iris.yaml is written by `steadfit configure`. Edit params.yaml instead.
kind: public
path: conf/source/iris.yaml
public:
  name: iris
  reader: iris
  shape:
  - 4
  split: {}
  torchvision: null
