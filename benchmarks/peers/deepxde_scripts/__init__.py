"""Five problems as a DeepXDE user writes them. Each script leaves a `model` and its `predict`."""
