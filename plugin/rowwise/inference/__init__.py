"""Uses a trained model: scoring, ranking, the model file and exports."""
