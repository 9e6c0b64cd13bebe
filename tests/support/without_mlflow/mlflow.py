raise ImportError("this test does without MLflow")
