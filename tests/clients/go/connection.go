package main

import (
	"crypto/tls"
	"crypto/x509"
	"log"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/keepalive"

	"shortlist"
)

// connection is the part of a plan that configures the client. CA, Cert and Key are PEM files.
type connection struct {
	Address, Token string
	CA, Cert, Key  string
	Retries        *int
	Metadata       map[string]string
	// ChannelOptions has gRPC core's names, and times in milliseconds.
	ChannelOptions map[string]time.Duration
}

func (c connection) open() (*shortlist.Client, error) {
	options := []shortlist.Option{shortlist.WithToken(c.Token)}
	if c.Retries != nil {
		options = append(options, shortlist.WithRetries(*c.Retries))
	}
	if c.CA != "" || c.Cert != "" {
		options = append(options, shortlist.WithTLS(c.tlsConfig()))
	}
	for key, value := range c.Metadata {
		options = append(options, shortlist.WithMetadata(key, value))
	}
	if times := c.ChannelOptions; times != nil {
		options = append(options, shortlist.WithDialOptions(
			grpc.WithKeepaliveParams(keepalive.ClientParameters{
				Time:    times["grpc.keepalive_time_ms"] * time.Millisecond,
				Timeout: times["grpc.keepalive_timeout_ms"] * time.Millisecond,
			}),
			grpc.WithConnectParams(grpc.ConnectParams{
				Backoff:           backoff.DefaultConfig,
				MinConnectTimeout: times["grpc.min_reconnect_backoff_ms"] * time.Millisecond,
			}),
		))
	}
	return shortlist.New(c.Address, options...)
}

func (c connection) tlsConfig() *tls.Config {
	config := &tls.Config{}
	if c.CA != "" {
		pem, err := os.ReadFile(c.CA)
		check(err)
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			log.Fatalf("%s holds no certificate", c.CA)
		}
	}
	if c.Cert != "" {
		certificate, err := tls.LoadX509KeyPair(c.Cert, c.Key)
		check(err)
		config.Certificates = []tls.Certificate{certificate}
	}
	return config
}
