# An image that runs `boxwright serve`, without PyTorch or a compiler. From the root of the checkout:
#
#   ./dev wheel abi3
#   docker build -f examples/serving/Dockerfile -t boxwright dist
FROM python:3.12-slim

COPY boxwright-*-abi3-*.whl /wheels/
RUN pip install --no-cache-dir "$(echo /wheels/*.whl)[serve]"

# The user "nobody", as a number, so that Kubernetes can tell that it is not root.
USER 65534:65534
EXPOSE 8000 8001

# In this form the server is the container's first process, and gets its SIGTERM. Loopback would be the container's own.
ENTRYPOINT ["boxwright", "serve", "--host", "0.0.0.0"]
CMD ["/mnt/models/model.bxw"]
