# Any image with Python 3.11 or newer and its venv module will do.
ARG BASE_IMAGE=python:3.11-slim

FROM ${BASE_IMAGE} AS build
# pip and uv live in an environment of their own, which is left behind.
RUN python3 -m venv /opt/pip && /opt/pip/bin/pip install --no-cache-dir uv==0.14.0 && python3 -m venv --without-pip /opt/turnstop
ENV PIP_PYTHON=/opt/turnstop/bin/python PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
COPY pyproject.toml uv.lock ./
RUN /opt/pip/bin/uv export --quiet --frozen --no-emit-project --all-extras --output-file requirements.txt
RUN /opt/pip/bin/pip install --require-hashes --only-binary :all: --requirement requirements.txt
COPY README.md LICENSE ./
COPY proxy proxy
RUN /opt/pip/bin/pip install --no-deps .

FROM ${BASE_IMAGE}
COPY --from=build /opt/turnstop /opt/turnstop
RUN install -d -o 10001 -g 10001 -m 0700 /var/lib/turnstop
# Probes and scrapes dial the pod's address, so the admin listener takes every interface. The agents' listener
# stays on loopback, which a pod's containers share.
ENV PATH=/opt/turnstop/bin:$PATH XDG_STATE_HOME=/var/lib TURNSTOP_ADMIN_LISTEN=0.0.0.0:9787
USER 10001:10001
# The only place that is written. SQLite puts its temporary files in the working folder when /tmp is read-only.
WORKDIR /var/lib/turnstop
VOLUME /var/lib/turnstop
EXPOSE 8787 9787
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s CMD ["python3", "-I", "-S", "-c", "\
import http.client, os, sys; \
admin = http.client.HTTPConnection('localhost', int(os.environ['TURNSTOP_ADMIN_LISTEN'].rpartition(':')[2])); \
admin.request('GET', '/healthz'); \
sys.exit(admin.getresponse().status != 200)"]
ENTRYPOINT ["turnstop"]
CMD ["serve"]
