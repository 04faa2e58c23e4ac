package shortlist

import (
	"context"
	"fmt"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "shortlist/shortlistv1"
)

// Error means that a call ended with a gRPC status other than OK.
type Error struct {
	Code codes.Code
	// Message is the status message, as the server or the transport wrote it.
	Message string
	// Field is the request's field that the server refused, or empty if it named none.
	Field string

	status *status.Status
}

func (e *Error) Error() string {
	return fmt.Sprintf("shortlist: %s: %s", e.Code, e.Message)
}

// GRPCStatus lets [status.Code] and [status.FromError] read the error, with all of its details.
func (e *Error) GRPCStatus() *status.Status {
	if e.status == nil {
		return status.New(e.Code, e.Message)
	}
	return e.status
}

// Is lets [errors.Is] match [context.Canceled] and [context.DeadlineExceeded].
func (e *Error) Is(target error) bool {
	return e.Code == codes.Canceled && target == context.Canceled ||
		e.Code == codes.DeadlineExceeded && target == context.DeadlineExceeded
}

const notUTF8 = "is not valid UTF-8"

// refusal is the error for what cannot be sent, in the form of the server's refusals.
func refusal(field, problem string) error {
	return &Error{Code: codes.InvalidArgument, Message: field + ": " + problem, Field: field}
}

func fromStatus(err error) *Error {
	s := status.Convert(err)
	return &Error{Code: s.Code(), Message: s.Message(), Field: refusedField(s), status: s}
}

func refusedField(s *status.Status) string {
	for _, detail := range s.Details() {
		if bad, ok := detail.(*errdetails.BadRequest); ok && len(bad.FieldViolations) > 0 {
			return bad.FieldViolations[0].Field
		}
	}
	return ""
}

// RejectedError is what a key or a scorer returns to make an answer invalid. It may be wrapped.
type RejectedError struct {
	// Reason becomes the candidate's InvalidReason.
	Reason string
}

// Reject returns a [*RejectedError] with this reason.
func Reject(reason string) error {
	return &RejectedError{Reason: reason}
}

func (e *RejectedError) Error() string {
	return "shortlist: rejected: " + e.Reason
}

// NoValidCandidateError means that the call succeeded, but every candidate was invalid.
type NoValidCandidateError struct {
	// Reasons has each candidate's InvalidReason, by index.
	Reasons []string
	// Response is the whole response, with the invalid candidates.
	Response *pb.GenerateResponse
}

func (e *NoValidCandidateError) Error() string {
	return "shortlist: no valid candidate: " + strings.Join(e.Reasons, "; ")
}

func newNoValidCandidateError(response *pb.GenerateResponse) *NoValidCandidateError {
	reasons := make([]string, len(response.Candidates))
	for i, candidate := range response.Candidates {
		reasons[i] = candidate.InvalidReason
	}
	return &NoValidCandidateError{Reasons: reasons, Response: response}
}
