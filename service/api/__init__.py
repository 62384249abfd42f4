"""The REST API: Flask routes, schemas and middleware. It runs under any WSGI server."""
