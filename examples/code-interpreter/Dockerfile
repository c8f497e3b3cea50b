ARG BASE=debian:12-slim
FROM $BASE

# With python3-munkres, Matplotlib's dependencies don't bring SciPy and a compiler.
RUN set -- ca-certificates curl passwd procps python-is-python3 python3-pip sudo \
      python3-ipykernel python3-jupyter-client python3-tornado \
      python3-matplotlib python3-munkres python3-numpy python3-pandas python3-pil; \
    dpkg --status "$@" >/dev/null 2>&1 || { \
      apt-get update && \
      DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "$@" && \
      rm -rf /var/lib/apt/lists/*; }

# Code written for E2B expects sudo, and may make a context in /root.
RUN { id user >/dev/null 2>&1 || useradd --create-home --shell /bin/bash user; } && \
    echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >/etc/sudoers.d/ramet-user && \
    chmod 440 /etc/sudoers.d/ramet-user && \
    chmod 755 /root

COPY ramet_interpreter /usr/lib/python3/dist-packages/ramet_interpreter
RUN /usr/bin/python3 -m compileall -q /usr/lib/python3/dist-packages/ramet_interpreter

ENV LANG=C.UTF-8
ENV PIP_BREAK_SYSTEM_PACKAGES=1
USER user
WORKDIR /home/user

# A running kernel finds what pip installs only if this directory was there when it started.
RUN mkdir -p "$(/usr/bin/python3 -m site --user-site)"

# Or else each sandbox's first chart would build Matplotlib's list of fonts.
RUN /usr/bin/python3 -c 'import matplotlib.font_manager'

HEALTHCHECK CMD ["curl", "-fsS", "http://127.0.0.1:49999/health"]
CMD ["/usr/bin/python3", "-P", "-m", "ramet_interpreter"]
