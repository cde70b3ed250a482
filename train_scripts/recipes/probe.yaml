# A closed-form head on one frozen backbone, with no gradient step. It is not for train.py.
sattn:
  probe: only
  second_backbone: false
