package shortlist

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"google.golang.org/grpc/metadata"
)

const prefixKey = "x-shortlist-prefix"

var (
	legalKey  = regexp.MustCompile(`^[\w.-]+$`)
	printable = regexp.MustCompile(`^[ -~]*$`)
	// What gRPC, HTTP/2 or this client sets or forbids, and the keys of binary values.
	reservedKey = regexp.MustCompile(
		`(?i)^(grpc-.*|.*-bin|content-(type|length)|te|user-agent|host|(proxy-)?connection` +
			`|keep-alive|transfer-encoding|upgrade|http2-settings|` + prefixKey + `)$`,
	)
)

// checkMetadata never quotes a value, which may be a secret.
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
