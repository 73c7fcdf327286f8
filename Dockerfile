FROM python:3.11-slim

ARG EXTRA=service
# LightGBM, which grows a spec's trees, needs OpenMP.
RUN apt-get update && apt-get install --yes --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/*
COPY . /src
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[$EXTRA,s3,gcs]" \
    && useradd --create-home --uid 1000 rowwise \
    && install --directory --owner rowwise /var/lib/rowwise

USER rowwise
ENV ROWWISE_HOME=/var/lib/rowwise
CMD ["rowwise", "serve", "--host", "0.0.0.0"]
