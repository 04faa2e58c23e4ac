package shortlist

import (
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"fmt"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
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

// WithRetries sets how many times a call is repeated once every address is Unavailable. The default
// is 5.
func WithRetries(retries int) Option {
	return func(s *settings) { s.retries = retries }
}

// WithMetadata sends a key and its value with every call. Repeat it for other keys. A value is
// printable ASCII.
func WithMetadata(key, value string) Option {
	return func(s *settings) { s.metadata[strings.ToLower(key)] = value }
}

// WithDialOptions adds grpc-go's options, which override this client's own.
func WithDialOptions(options ...grpc.DialOption) Option {
	return func(s *settings) { s.dial = append(s.dial, options...) }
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
	metadata  map[string]string
	dial      []grpc.DialOption
}

type callSettings struct {
	prefixHash string
	task       *Task
	scorer     scorer
}

func newCallSettings(options []CallOption) (s callSettings) {
	for _, option := range options {
		option(&s)
	}
	return s
}

func newSettings(options []Option) (settings, error) {
	s := settings{
		transport: insecure.NewCredentials(),
		retries:   defaultRetries,
		metadata:  map[string]string{},
	}
	for _, option := range options {
		option(&s)
	}
	if s.retries < 0 {
		return s, fmt.Errorf("retries must be at least 0, got %d", s.retries)
	}
	return s, s.checkMetadata()
}
