# One image for every role. Build it from the repository's root:
#   docker build -f deploy/Dockerfile -t steadfed .
ARG BASE_IMAGE=python:3.12-slim

FROM ${BASE_IMAGE} AS dependencies
# cpu, or cuda for PyPI's GPU build of torch.
ARG TORCH=cpu
COPY pyproject.toml deploy/make_environment.py /tmp/
# A base from deploy/local-base.sh already has the environment, so that build needs no network.
RUN [ -e /opt/environment/torch-$TORCH ] || { \
      python -m venv /tmp/installer && /tmp/installer/bin/pip install -q --no-cache-dir 'py-rattler~=0.30.0' && \
      /tmp/installer/bin/python /tmp/make_environment.py /tmp/pyproject.toml /opt/environment $TORCH && \
      rm -rf /tmp/installer /root/.cache; }

FROM dependencies
ENV PATH=/opt/environment/bin:/usr/local/bin:/usr/bin:/bin PYTHONPATH=/opt/steadfed PYTHONUNBUFFERED=1 \
    HOME=/tmp USER=steadfed MALLOC_ARENA_MAX=4
COPY core runtime server worker byzantine lab /opt/steadfed/
RUN python -m compileall -q /opt/steadfed && \
    printf '#!/bin/sh\nexec python -P -m steadfed "$@"\n' >/opt/environment/bin/steadfed && \
    printf '#!/bin/sh\nexec python -c "%s"\n' \
      "import http.client as h; c = h.HTTPConnection('127.0.0.1:7434'); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)" \
      >/opt/environment/bin/steadfed-health && \
    chmod 755 /opt/environment/bin/steadfed /opt/environment/bin/steadfed-health && \
    mkdir -p /state /runs && chown 1000:1000 /state /runs
USER 1000:1000
WORKDIR /tmp
CMD ["steadfed", "--help"]
