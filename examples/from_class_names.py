"""Start from nothing but the names of the classes.

python examples/from_class_names.py UNLABELLED_DIR cat dog horse
"""

import sys

from arfnet_zoo import adapt, load, predict

unlabelled, *names = sys.argv[1:]

model = adapt(load("arfnet_clip_b32", classes=names), unlabelled)
for prediction in predict(model, unlabelled):
    print(prediction.path, prediction.label)
