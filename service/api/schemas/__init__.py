"""marshmallow schemas, which validate requests, serialize responses and generate openapi.yaml.

The name of a schema that is an OpenAPI component is public, because generated clients use it as a
class name.
"""
