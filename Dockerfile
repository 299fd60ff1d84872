# Any base will do that has Python 3.11 or later with venv and pip, and the usual root certificates.
ARG BASE_IMAGE=python:3.11-slim

FROM ${BASE_IMAGE} AS build
COPY . /source
# pip compiles bytecode as it installs, which a read-only container could not do for itself.
RUN python3 -m venv --without-pip /app \
    && python3 -m pip --python /app/bin/python install --no-cache-dir --constraint /source/constraints.txt /source
# The Kubernetes package's asyncio client is its larger half, and Spillway uses the other.
RUN rm -r /app/lib/python3*/site-packages/kubernetes/aio

FROM ${BASE_IMAGE}
COPY --from=build /app /app
ENV PATH=/app/bin:$PATH \
    SPILLWAY_CONFIG=/etc/spillway/spillway.yaml \
    XDG_STATE_HOME=/var/lib
# The usual bases ship the standard library without bytecode. Importing writes it for the modules in use.
RUN install -d -o 65532 -g 65532 /var/lib/spillway \
    && python -c "import provider.gce, spillway.cli, spillway.service, spillway.steering"
# By number, so that the kubelet can check runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["spillway"]
CMD ["serve"]
