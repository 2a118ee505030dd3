"""What pipe's HTTP servers share: the port, the check of who is calling, and uvicorn. It needs the extra `serve`."""
