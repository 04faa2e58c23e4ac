package main

import (
	"crypto/tls"
	"crypto/x509"
	"log"
	"os"

	"shortlist"
)

// connection is the part of a plan that configures the client. CA, Cert and Key are PEM files.
type connection struct {
	Address, Token string
	CA, Cert, Key  string
	Retries        *int
}

func (c connection) open() *shortlist.Client {
	options := []shortlist.Option{shortlist.WithToken(c.Token)}
	if c.Retries != nil {
		options = append(options, shortlist.WithRetries(*c.Retries))
	}
	if c.CA != "" || c.Cert != "" {
		options = append(options, shortlist.WithTLS(c.tlsConfig()))
	}
	client, err := shortlist.New(c.Address, options...)
	check(err)
	return client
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
