# From the root of a clone: docker build --file deploy/Dockerfile --tag perdure:0.1.0 .
FROM python:3.11-slim-bookworm AS build
# Such as "[embeddings,tracing]".
ARG EXTRAS=""
WORKDIR /source
COPY . .
RUN python -m venv /opt/perdure \
    && /opt/perdure/bin/pip install --no-cache-dir --constraint constraints.txt ".${EXTRAS}"

FROM python:3.11-slim-bookworm
ARG EXTRAS=""
# git fetches skills; tini reaps what sandboxes and MCP servers leave behind.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git tini \
    && case "${EXTRAS}" in *ocr*) apt-get install --yes --no-install-recommends tesseract-ocr;; esac \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /var/lib/perdure --create-home perdure
COPY --from=build /opt/perdure /opt/perdure
ENV PATH=/opt/perdure/bin:$PATH \
    PERDURE_DATA_DIR=/var/lib/perdure/data \
    PERDURE_CACHE_DIR=/var/lib/perdure/cache \
    PERDURE_LOG_FORMAT=json
# Mount perdure.yaml and its plugins here.
WORKDIR /etc/perdure
USER 10001:10001
EXPOSE 8420
ENTRYPOINT ["tini", "--", "perdure"]
CMD ["serve", "--host", "0.0.0.0"]
