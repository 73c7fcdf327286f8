"""Turns raw values into a model's inputs, with vocabularies, numeric transforms and bags."""
