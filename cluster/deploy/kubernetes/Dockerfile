# From the repository's root: docker build -f cluster/deploy/kubernetes/Dockerfile -t llknn:0.2.0 .
FROM python:3.12-slim
COPY pyproject.toml README.md /source/
COPY llknn /source/llknn
COPY pipeline /source/pipeline
COPY cluster /source/cluster
RUN pip install --no-cache-dir "/source[s3]" && useradd --create-home --uid 1000 llknn
USER 1000
WORKDIR /home/llknn
