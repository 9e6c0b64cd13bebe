"""The rules of each study that submit checks and a worker then follows. None needs a model library."""
