"""Authentication and authorization: API keys, browser sessions and keyless local access."""
