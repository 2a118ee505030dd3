# Serves a run without TensorFlow. Build it in a folder with the slim wheel and the exported run, named `run`.
# For a run that holds your own code, add --trust-code to CMD.
FROM python:3.11-slim
COPY pipeline_cli_slim-*.whl /tmp/
RUN pip install --no-cache-dir "$(echo /tmp/pipeline_cli_slim-*.whl)[onnxruntime,serve]"
RUN useradd --create-home --uid 1000 pipe
# A run may be readable by its owner alone.
COPY --chown=pipe run /srv/run
USER 1000
EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "import http.client; c = http.client.HTTPConnection('127.0.0.1:8000'); c.request('GET', '/health'); assert c.getresponse().status == 200"]
CMD ["pipe", "serve", "/srv/run", "--host", "0.0.0.0"]
