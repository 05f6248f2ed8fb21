# Two images, built from the project's folder:
#   docker build --file deploy/Dockerfile --target cpu --tag hepacs:cpu .
#   docker build --file deploy/Dockerfile --target cuda --tag hepacs:cuda .

# PyRadiomics builds on no later Python.
FROM python:3.11.14-slim-bookworm AS base
ENV PATH=/opt/hepacs/bin:$PATH

FROM base AS build-cpu
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev
COPY . /source
ENV PIP_CONSTRAINT=/source/deploy/constraints.txt PIP_NO_CACHE_DIR=1
RUN python -m venv /opt/hepacs \
    && pip install "/source[postgres]" setuptools wheel versioneer \
    && pip install --no-build-isolation pyradiomics

# The extra brings CUDA and cuDNN as wheels. The driver is the host's.
FROM build-cpu AS build-cuda
RUN pip install --constraint /source/deploy/constraints-cuda.txt "/source[postgres,cuda]"

FROM base AS runtime
# `hepacs backup` needs pg_dump, of the version that compose.yaml runs.
RUN apt-get update && apt-get install -y --no-install-recommends postgresql-client-15 \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 hepacs \
    && useradd --uid 10001 --gid hepacs --home-dir /var/cache/hepacs --shell /usr/sbin/nologin hepacs \
    && install -d -o hepacs -g hepacs -m 0750 /var/lib/hepacs /var/cache/hepacs
ENV HEPACS_DATA_DIR=/var/lib/hepacs NUMBA_CACHE_DIR=/var/cache/hepacs PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /var/cache/hepacs
CMD ["hepacs", "serve"]

FROM runtime AS cuda
COPY --from=build-cuda /opt/hepacs /opt/hepacs
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility HEPACS_WORKER__DEVICE=cuda
CMD ["hepacs", "worker"]

FROM runtime AS cpu
COPY --from=build-cpu /opt/hepacs /opt/hepacs
