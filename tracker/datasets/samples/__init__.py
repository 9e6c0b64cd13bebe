"""Small synthetic data sets, model-written and model-labelled for this project, to try commands on."""
