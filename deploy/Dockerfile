# From the checkout:  docker build --file deploy/Dockerfile --tag labtide .
# With CUDA:          add  --build-arg TORCH_INDEX=https://pypi.org/simple
FROM python:3.11-slim-bookworm AS build
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=/source/requirements.lock PATH=/opt/labtide/bin:$PATH
WORKDIR /source
COPY requirements.lock .
# The lock file pins every version.
# hadolint ignore=DL3013
RUN python -m venv /opt/labtide && pip install --no-cache-dir --index-url "$TORCH_INDEX" torch
COPY . .
# hadolint ignore=DL3013
RUN pip install --no-cache-dir '.[chem]'

FROM python:3.11-slim-bookworm
# KubeRay's probes call wget. Without ray_bootstrap_config.yaml, Ray's dashboard calls the clouds' metadata addresses.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install --yes --no-install-recommends wget && rm -r /var/lib/apt/lists/* \
 && useradd --uid 1000 --create-home labtide \
 && echo '{}' > /home/labtide/ray_bootstrap_config.yaml \
 && install --directory --owner labtide --mode 700 /srv/labtide /srv/instrument /srv/prometheus \
 && ln -s /opt/labtide/bin/ray /usr/local/bin/ray
COPY --from=build /opt/labtide /opt/labtide
ENV PATH=/opt/labtide/bin:$PATH LABTIDE_HOME=/srv/labtide RAY_USAGE_STATS_ENABLED=0
USER 1000
WORKDIR /home/labtide
EXPOSE 7464 7465
CMD ["labtide", "serve", "--listen", "0.0.0.0", "--log", "json"]
