# From the top of the repository: docker build -f deploy/Dockerfile -t fedray .
FROM python:3.11-slim

# KubeRay probes its pods with wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md /source/
COPY fedray /source/fedray
COPY actors /source/actors
COPY policies /source/policies
COPY scenarios /source/scenarios
RUN pip install --no-cache-dir -c /source/constraints.txt "/source[text,hub]" && rm -r /source

RUN useradd --create-home --uid 1000 fedray
USER 1000
WORKDIR /home/fedray
# Without this file Ray's API server asks cloud metadata addresses where it runs.
RUN echo '{}' > ray_bootstrap_config.yaml
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled:
# Kubernetes mounts the GPU's driver here. The image has no compiler for torch to build kernels with.
ENV PATH=$PATH:/usr/local/nvidia/bin LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility TORCH_DISABLE_NATIVE_JIT=1
CMD ["fedray", "--help"]
