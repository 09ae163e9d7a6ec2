"""Train on class folders, adapt to an unlabelled folder, save and predict.

python examples/adapt_folder.py LABELLED_DIR UNLABELLED_DIR OUT
"""

import sys

from arfnet_zoo import adapt, load, predict, save, train

labelled, unlabelled, output = sys.argv[1:]

model = train(load("arfnet50"), labelled)
adapt(model, unlabelled)
print(model.adaptation)
save(model, output)

for prediction in predict(load(output), unlabelled):
    print(prediction.path, prediction.label, f"{prediction.score:.2f}")
