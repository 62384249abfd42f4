"""The web dashboard: server-rendered pages that share the API's functions and access rules."""
