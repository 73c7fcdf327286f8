"""The processes that load TensorFlow: the trainer and the predictor."""
