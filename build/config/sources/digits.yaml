# digits.yaml is written by `steadfit configure`. Edit params.yaml instead.
kind: public
path: conf/source/digits.yaml
public:
  name: digits
  reader: digits
  shape:
  - 8
  - 8
  - 1
  split: {}
  torchvision: null
