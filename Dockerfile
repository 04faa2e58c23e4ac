# Not built in CI. llama.cpp is compiled for the CPU that builds the image, so build it on the
# kind of machine that will run it.
FROM python:3.11-bookworm AS build
COPY . /source
RUN python -m venv /opt/shortlist \
 && /opt/shortlist/bin/python /source/scripts/install.py -c /source/constraints.txt /source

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
