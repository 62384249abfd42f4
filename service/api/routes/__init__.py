"""One blueprint per resource. A view parses the request and delegates to a lower layer.

A view's docstring is its summary and description in openapi.yaml.
"""
