package shortlist

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
)

const prefixKey = "x-shortlist-prefix"

var (
	legalKey  = regexp.MustCompile(`^[\w.-]+$`)
	printable = regexp.MustCompile(`^[ -~]*$`)
	// Keys that gRPC, HTTP/2 or this client sets or forbids, and the keys of binary values.
	reservedKey = regexp.MustCompile(
		`(?i)^(grpc-.*|.*-bin|content-(type|length)|te|user-agent|host|(proxy-)?connection` +
			`|keep-alive|transfer-encoding|upgrade|http2-settings|` + prefixKey + `)$`,
	)
)

// An Option configures a [Client].
type Option func(*settings)

// WithTLS connects over TLS. A nil config trusts the system's roots; set RootCAs to trust a private
// CA, and Certificates for mutual TLS.
func WithTLS(config *tls.Config) Option {
	return func(s *settings) { s.credentials = credentials.NewTLS(config) }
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
	return func(s *settings) { s.dialOptions = append(s.dialOptions, options...) }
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
	credentials credentials.TransportCredentials
	token       string
	retries     int
	metadata    map[string]string
	dialOptions []grpc.DialOption
}

type callSettings struct {
	prefixHash string
	task       *Task
	scorer     examiner[float64]
	key        examiner[any]
	progress   func(done, pieces int) error
}

func newCallSettings(options []CallOption) (s callSettings) {
	for _, option := range options {
		option(&s)
	}
	return s
}

func newSettings(options []Option) (settings, error) {
	s := settings{
		credentials: insecure.NewCredentials(),
		retries:     5,
		metadata:    map[string]string{},
	}
	for _, option := range options {
		option(&s)
	}
	if s.retries < 0 {
		return s, fmt.Errorf("retries must be at least 0, got %d", s.retries)
	}
	return s, s.checkMetadata()
}

// checkMetadata's error never quotes a value, which may be a secret.
func (s *settings) checkMetadata() error {
	if !printable.MatchString(s.token) {
		return errors.New("token must be printable ASCII, with no line break")
	}
	for key, value := range s.metadata {
		var problem string
		switch {
		case !legalKey.MatchString(key):
			problem = "must be ASCII letters, digits, '_', '.' or '-'"
		case reservedKey.MatchString(key):
			problem = "is reserved"
		case !printable.MatchString(value) || value != strings.TrimSpace(value):
			problem = "needs a value of printable ASCII, with no space at either end"
		case key == "authorization" && s.token != "":
			problem = "cannot be given beside a token"
		default:
			continue
		}
		return fmt.Errorf("metadata key %q %s", key, problem)
	}
	return nil
}

// withMetadata adds the metadata of the client and of one call to a context.
func (s *settings) withMetadata(ctx context.Context, options []CallOption) context.Context {
	call := newCallSettings(options)
	for key, value := range s.metadata {
		ctx = metadata.AppendToOutgoingContext(ctx, key, value)
	}
	if s.token != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+s.token)
	}
	if call.prefixHash != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, prefixKey, call.prefixHash)
	}
	return ctx
}
