"""The HTTP server: routes, batching, limits and the page."""
