# The popout server. See docs/serving.md.
#
#   docker build -t popout .
#   docker run -p 7000:7000 -e POPOUT_API_KEY popout

FROM python:3.11-slim AS build
ARG EXTRAS=serve
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY src src
RUN python -m venv /opt/popout && /opt/popout/bin/pip install --no-cache-dir ".[${EXTRAS}]"

FROM python:3.11-slim
COPY --from=build /opt/popout /opt/popout
RUN useradd --uid 10001 --create-home popout
ENV PATH=/opt/popout/bin:$PATH
USER 10001
WORKDIR /home/popout
EXPOSE 7000
HEALTHCHECK --interval=30s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 7000); c.request('GET', '/health'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["popout", "serve", "--host", "0.0.0.0"]
