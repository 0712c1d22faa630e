"""The anomaly search: outliers in feature space, with likely artefacts ranked last."""
