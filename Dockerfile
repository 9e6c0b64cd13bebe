FROM python:3.11-slim-trixie

# For `tracker db backup`. This Debian's client is of version 17, as the server in docker-compose.yml is.
RUN apt-get update && apt-get install --yes --no-install-recommends postgresql-client-17 && rm -rf /var/lib/apt/lists/*

# The CPU build is a tenth of the size. The GPU worker passes an empty value, to get PyPI's CUDA build.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore

WORKDIR /src
COPY constraints.txt ./
RUN pip install --constraint constraints.txt ${TORCH_INDEX:+--extra-index-url $TORCH_INDEX} torch
COPY pyproject.toml README.md ./
COPY tracker tracker
COPY workers workers
COPY cli cli
COPY migrations migrations
RUN pip install --constraint constraints.txt '.[ja]'

# A new named volume takes its owner from the folder that it is mounted on.
RUN useradd --create-home --uid 10001 tracker && install --directory --owner tracker /data
USER tracker
WORKDIR /data
ENV TRACKER_HOME=/data/home HF_HOME=/data/huggingface
CMD ["tracker", "worker"]
