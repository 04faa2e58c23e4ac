package shortlist

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
)

// An Option configures a [Client].
type Option func(*settings)

// WithTLS connects over TLS. A nil config trusts the system's roots; set RootCAs to trust a private
// CA, and Certificates for mutual TLS.
func WithTLS(config *tls.Config) Option {
	return func(s *settings) { s.transport = credentials.NewTLS(config) }
}

// WithToken sends a bearer token with every call, unless it is empty. Without [WithTLS] it travels
// in the clear.
func WithToken(token string) Option {
	return func(s *settings) { s.token = token }
}

// WithRetries sets how many times a call is repeated after Unavailable. The default is 5.
func WithRetries(retries int) Option {
	return func(s *settings) { s.retries = retries }
}

// A CallOption configures one call.
type CallOption func(*callSettings)

// WithPrefix lets a proxy send calls with the same key, such as a system prompt, to the replica
// that has it cached. Any text is legal, and only a hash of it is sent.
func WithPrefix(key string) CallOption {
	digest := sha256.Sum256([]byte(key))
	return func(s *callSettings) { s.prefixHash = hex.EncodeToString(digest[:8]) }
}

type settings struct {
	transport credentials.TransportCredentials
	token     string
	retries   int
}

type callSettings struct {
	prefixHash string
}

func newSettings(options []Option) (settings, error) {
	s := settings{transport: insecure.NewCredentials(), retries: defaultRetries}
	for _, option := range options {
		option(&s)
	}
	if s.retries < 0 {
		return s, fmt.Errorf("shortlist: retries must be at least 0, got %d", s.retries)
	}
	if strings.ContainsFunc(s.token, func(r rune) bool { return r < ' ' || r > '~' }) {
		return s, errors.New("shortlist: token must be printable ASCII, with no line break")
	}
	return s, nil
}

func (s *settings) withMetadata(ctx context.Context, options []CallOption) context.Context {
	var call callSettings
	for _, option := range options {
		option(&call)
	}
	if s.token != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+s.token)
	}
	if call.prefixHash != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "x-shortlist-prefix", call.prefixHash)
	}
	return ctx
}
