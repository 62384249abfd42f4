"""logitd: logistic regression as a REST service."""
