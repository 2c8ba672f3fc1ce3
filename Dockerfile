# The image that `./run image` makes, for those who have a Docker engine: docker build -t paramd .
# For GPUs, give BUILDER a Debian or Ubuntu image that has nvcc.
ARG BUILDER=debian:12
FROM $BUILDER AS build
COPY . /paramd
RUN /paramd/run image --root

FROM scratch
COPY --from=build /paramd/build/image/root /
USER 7470:7470
ENV PATH=/usr/bin
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
EXPOSE 7470/tcp
ENTRYPOINT ["tini", "--", "paramd"]
