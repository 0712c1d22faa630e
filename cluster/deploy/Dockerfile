# From the repository's root:  docker build -f cluster/deploy/Dockerfile -t REGISTRY/skysweep:TAG .
# Build it from the same commit as the skysweep that submits: workers refuse the tasks of any other.
FROM python:3.12-slim AS build
COPY pyproject.toml README.md /source/
COPY kernels /source/kernels
COPY cluster /source/cluster
COPY workflows /source/workflows
RUN python -m venv /opt/skysweep && /opt/skysweep/bin/pip install --no-cache-dir "/source[cloud]"

FROM python:3.12-slim
COPY --from=build /opt/skysweep /opt/skysweep
RUN useradd --uid 1000 --create-home skysweep
ENV PATH=/opt/skysweep/bin:$PATH
# A number, so that Kubernetes can tell that it is not root.
USER 1000
CMD ["skysweep", "--help"]
