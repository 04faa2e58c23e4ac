# The server listens on every interface of its container, so it starts only when told who may call:
#   docker run -p 50051:50051 -e SHORTLIST_TOKENS=a-long-secret shortlist
# To go without tokens, set SHORTLIST_ALLOW_ANYONE=1. CI does not build this image.
FROM python:3.11-bookworm AS build
COPY . /source
RUN /source/deploy/install-portable.sh /opt/shortlist

FROM python:3.11-slim-bookworm
RUN apt-get update \
 && apt-get install -y --no-install-recommends libgomp1 \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --create-home shortlist \
 && install -d -o shortlist /home/shortlist/.cache
COPY --from=build /opt/shortlist /opt/shortlist
USER 10001
ENV PATH=/opt/shortlist/bin:$PATH HOME=/home/shortlist SHORTLIST_LISTEN=0.0.0.0:50051
VOLUME /home/shortlist/.cache
EXPOSE 50051
HEALTHCHECK --start-period=10m CMD ["shortlist", "health"]
ENTRYPOINT ["shortlist"]
CMD ["serve"]
