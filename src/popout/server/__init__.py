"""The HTTP server and its web page. `app.create_app` builds the ASGI application, and `runner.run_server` serves it."""
