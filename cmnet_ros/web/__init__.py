"""The pilot's page: live video and controls in a browser, over HTTP and a WebSocket."""
