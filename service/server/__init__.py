"""The production server: gunicorn, the ASGI application and the HTTP protocol."""
