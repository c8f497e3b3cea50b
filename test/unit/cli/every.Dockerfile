# syntax=docker/dockerfile:1
ARG BASE=debian:12
ARG LEVEL=1
from --platform=linux/amd64 $BASE AS only
LABEL about="left out"
ARG LEVEL
ENV PATH="/opt/my app:$PATH" PRICE='$5' \
    # A comment between lines.
    HOME_DIR=${HOME:-/root}
ENV OLD style with spaces
WORKDIR "/my app"
COPY --chown=app:app --chmod=0640 a.txt ./src/ /to
RUN echo $((1<<2)) \
 && make
SHELL ["/bin/bash", "-ec"]
RUN ["make", "install"]
ENV LEVEL=2
USER app
HEALTHCHECK --interval=5s CMD curl -f localhost
ENTRYPOINT ["serve"]
CMD ["--port", "80"]
