# docker build --target operator . and --target husk . give the same contents as `make images`.

FROM mambaorg/micromamba:2 AS micromamba

FROM debian:bookworm AS build
COPY --from=micromamba /bin/micromamba /usr/local/bin/
COPY . /ramet
WORKDIR /ramet
RUN hack/setup --no-lab \
 && cmake -S . -B build -G Ninja \
 && cmake --build build --target programs \
 && images/assemble operator /operator \
 && images/assemble husk /husk

FROM scratch AS operator
COPY --from=build /operator /
USER 65532:65532
ENV PATH=/usr/sbin:/usr/bin
ENTRYPOINT ["/usr/bin/ramet-operator"]

FROM scratch AS husk
COPY --from=build /husk /
USER 0:0
ENV PATH=/usr/sbin:/usr/bin
ENTRYPOINT ["/usr/bin/ramet-husk"]
