"""Classifying the detections of image subtraction, and estimating the fraction of each class."""
