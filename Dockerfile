# Two images: `rota`, which runs every service, and `cage`, in which a session works.
# BASE must be a Debian-based image with Python 3.11 or later.
ARG BASE=python:3.11-slim

FROM ${BASE} AS common
ARG UID=1000
# A new volume inherits the owner and mode of its mount point.
# The official image has no bytecode, and Python cannot cache any on a read-only root file system.
RUN useradd --non-unique --uid "$UID" --no-create-home --no-log-init rota \
 && install -d -o rota -g rota -m 700 /home/rota /work /var/lib/rota/sync /var/lib/rota/runner \
      /var/lib/rota/console /var/lib/rota/bridge \
 && python3 -m compileall -q -x '/(tests?|site-packages)/' \
      "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
ENV PATH=/opt/rota/bin:$PATH ROTA_HOME=/var/lib/rota LANG=C.UTF-8


FROM common AS installed
COPY . /source
# If wheels/ exists, pip installs from it and downloads nothing.
RUN if [ -d /source/wheels ]; then \
      printf '[global]\nno-index = true\nfind-links = /source/wheels\n' > /etc/pip.conf; \
    fi \
 && python3 -m venv /opt/pip \
 && python3 -m venv --without-pip /opt/rota \
 && /opt/pip/bin/pip --python /opt/rota/bin/python install --quiet --no-cache-dir /source


FROM common AS rota
USER rota
COPY --from=installed /opt/rota /opt/rota


# Anthropic's SDK bundles Claude Code as a single executable, which needs no Node.js.
FROM installed AS claude
RUN /opt/pip/bin/pip install --quiet --no-cache-dir --no-deps --target /opt/sdk claude-agent-sdk


FROM common AS cage
ARG PACKAGES=""
RUN apt-get update -qq \
 && apt-get install -y -qq --no-install-recommends ca-certificates curl gh git $PACKAGES \
 && rm -rf /var/lib/apt/lists/*
ENV ROTA_SOCKET=/run/rota/socket/rota.sock DISABLE_AUTOUPDATER=1
USER rota
CMD ["rota", "cage", "--dir", "/work"]
COPY --from=claude /opt/sdk/claude_agent_sdk/_bundled/claude /usr/local/bin/claude
COPY --from=installed /opt/rota /opt/rota
